// Many images: progress, a sortable table and the downloads.

import { byId, call, element, isDetection, percent, scoreOf } from "./common.js";

const AT_ONCE = 6; // as many as a browser sends to one server
let rows = [];

export async function scoreBatch(files) {
  const own = (rows = []);
  const waiting = [...files];
  byId("rows").replaceChildren();
  byId("batch-result").hidden = false;
  showProgress(files.length);
  const work = async () => {
    while (waiting.length && own === rows) {
      const row = await scoreFile(waiting.shift());
      if (own !== rows) return; // another batch has begun
      rows.push(row);
      byId("rows").append(row.line);
      showProgress(files.length);
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
}

async function scoreFile(file) {
  const line = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  try {
    const answer = await call("/api/predict", file);
    byId("score-title").textContent = isDetection(answer) ? "P(AI)" : "Probability";
    const score = scoreOf(answer);
    const verdict = answer.unlike_training ? `${answer.verdict} (unlike the training images)` : answer.verdict;
    return { ...answer, image_path: file.name, score, line: line(file.name, verdict, percent(score)) };
  } catch ({ message }) {
    const failed = line(file.name, element("span", { className: "warn" }, message), "");
    return { image_path: file.name, name: "", score: -1, error: message, line: failed };
  }
}

function showProgress(total) {
  const failed = rows.filter((row) => row.error).length;
  Object.assign(byId("progress"), { max: total, value: rows.length });
  byId("batch-status").textContent = `${rows.length} of ${total}` + (failed ? `; ${failed} could not be scored` : "");
  byId("save-json").disabled = byId("save-csv").disabled = rows.length < total;
}

export function sortBy(button) {
  const key = button.dataset.sort;
  const sign = button.parentElement.ariaSort === "ascending" ? -1 : 1;
  for (const cell of button.closest("tr").children) cell.ariaSort = null;
  button.parentElement.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = (a, b) => (key === "score" ? a - b : a.localeCompare(b, undefined, { numeric: true }));
  rows.sort((a, b) => sign * compare(a[key], b[key]));
  for (const row of rows) byId("rows").append(row.line);
}

// The form of a submission. An image that could not be scored keeps its row, with the reason and no score.
export function saveJson() {
  const records = rows.map(({ image_path, pred, error }) => ({ image_path, pred, error }));
  save("predictions.json", JSON.stringify(records, null, 1));
}

export function saveCsv() {
  const header = ["image_path", "label", "pred", "error"];
  const lines = [header, ...rows.map((row) => header.map((key) => row[key] ?? ""))];
  save("predictions.csv", lines.map((cells) => cells.map(asCell).join(",") + "\n").join(""));
}

// A spreadsheet would run a name such as =cmd as a formula.
function asCell(value) {
  return typeof value === "number" ? value : `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

function save(download, text) {
  element("a", { download, href: URL.createObjectURL(new Blob([text])) }).click();
}
