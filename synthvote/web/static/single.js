// One image: its verdict, and the grid of conditions.

import { byId, call, element, isDetection, percent, scoreOf } from "./common.js";

let shown; // answers for any earlier image are dropped

export async function scoreOne(file) {
  shown = file;
  byId("result").hidden = true;
  byId("grid").replaceChildren();
  const answer = await ask("/api/predict?explain=true", file, `Scoring ${file.name}…`);
  if (!answer) return;
  URL.revokeObjectURL(byId("preview").src);
  byId("preview").src = URL.createObjectURL(file);
  byId("result").hidden = false;
  byId("verdict").textContent = answer.verdict;
  byId("unlike").hidden = !answer.unlike_training;
  const moves = `its score moves by about ${Math.round(100 * answer.spread)} points when it is compressed, blurred or resized`;
  byId("stability").textContent = answer.stable ? `Stable: ${moves}.` : `Unstable, so trust it less: ${moves}.`;
  byId("stability").className = answer.stable ? "" : "warn";
  byId("members-title").textContent = `Each member's probability of ${isDetection(answer) ? "AI" : answer.probabilities[0][0]}`;
  drawBars("classes", answer.probabilities);
  drawBars("members", Object.entries(answer.members));
}

export async function scoreConditions() {
  const answers = (await ask("/api/robustness", shown, "Scoring it under every condition…")) ?? [];
  const figures = answers.map((answer) => {
    const changed = answer.label !== answers[0].label;
    const score = `${isDetection(answer) ? "P(AI)" : answer.name} ${percent(scoreOf(answer))}`;
    const caption = element("figcaption", { className: changed ? "warn" : "" }, element("b", {}, answer.condition));
    caption.append(element("br"), score, changed ? ", another answer" : "");
    return element("figure", {}, element("img", { src: answer.picture, alt: "" }), caption);
  });
  byId("grid").replaceChildren(...figures);
}

async function ask(path, file, waiting) {
  tell(waiting);
  const { answer, error } = await call(path, file).then((answer) => ({ answer }), (error) => ({ error }));
  if (file !== shown) return undefined;
  tell(error ? `${file.name}: ${error.message}` : file.name, error);
  return answer;
}

function tell(text, isError) {
  Object.assign(byId("one-status"), { textContent: text, className: isError ? "warn" : "quiet" });
}

function drawBars(id, entries) {
  const bar = ([name, value]) => [
    element("span", {}, name),
    element("progress", { value, ariaHidden: "true" }),
    element("span", {}, percent(value)),
  ];
  byId(id).replaceChildren(...entries.flatMap(bar));
}
