// Building elements and calling the server. Text only ever becomes text nodes, so names cannot become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function table(header, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const whole = element("table", {}, line("th", header), ...rows.map((cells) => line("td", cells)));
  return element("div", { className: "scroll", tabIndex: 0 }, whole);
}

// Never 0% or 100%, which would claim a certainty that no model has.
export function percent(chance) {
  return chance < 0.001 ? "<0.1%" : chance > 0.999 ? ">99.9%" : `${(100 * chance).toFixed(1)}%`;
}

export const isDetection = (answer) => answer.task === "detection";

export const scoreOf = (answer) => (isDetection(answer) ? answer.pred : answer.probabilities[0][1]);

// Not a cookie, which the browser would also send to every other port of this host.
export const authorisation = () => (sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {});

export async function call(path, file) {
  const body = new FormData();
  if (file) {
    await file.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error("it is a folder, or cannot be read")));
    body.append("file", file);
  }
  for (;;) {
    const response = await fetch(path, { headers: authorisation(), ...(file && { method: "POST", body }) }).catch(() => {
      throw new Error("the server does not answer; is synthvote serve still running?");
    });
    if (response.ok) return response.json();
    if (response.status === 401) byId("sign-in").hidden = false;
    if (response.status !== 503) {
      throw new Error((await response.json().catch(() => ({}))).detail ?? `the server failed (${response.status})`);
    }
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}
