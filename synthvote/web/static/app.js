// Connects the page's controls, and shows the model's card.

import { saveCsv, saveJson, scoreBatch, sortBy } from "./batch.js";
import { authorisation, byId, call, element, table } from "./common.js";
import { scoreConditions, scoreOne } from "./single.js";

function take(files, asBatch) {
  if (!files.length) return;
  const many = asBatch || files.length > 1;
  byId(many ? "batch" : "one").scrollIntoView({ block: "nearest" });
  if (many) scoreBatch([...files]);
  else scoreOne(files[0]);
}

async function showCard() {
  try {
    const card = await call("/api/model");
    const list = (lines) => element("ul", {}, ...lines.map((line) => element("li", {}, `${line}.`)));
    const folded = ({ title, header, rows }) => element("details", {}, element("summary", {}, title), table(header, rows));
    byId("card").replaceChildren(list(card.summary), element("h3", {}, "Limits"), list(card.limits), ...card.tables.map(folded));
    byId("sign-in").hidden = true;
    byId("trouble").textContent = card.warning;
    const report = await fetch("/report", { headers: authorisation() }); // a plain link could not send the token
    if (report.ok) Object.assign(byId("report"), { href: URL.createObjectURL(await report.blob()), hidden: false });
  } catch (error) {
    byId("trouble").textContent = error.message;
  }
}

for (const input of [byId("one-file"), byId("batch-files")]) {
  input.addEventListener("change", () => {
    take(input.files, input.multiple);
    input.value = ""; // so that the same file can be chosen again
  });
}
document.addEventListener("paste", (event) => take(event.clipboardData.files));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  take(event.dataTransfer.files, event.target.closest("#batch"));
});
byId("stress").addEventListener("click", scoreConditions);
byId("save-json").addEventListener("click", saveJson);
byId("save-csv").addEventListener("click", saveCsv);
for (const button of document.querySelectorAll("[data-sort]")) button.addEventListener("click", () => sortBy(button));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  showCard();
});
showCard();
