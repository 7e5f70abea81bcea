import { readSettings } from "./settings.js";

const [form, anywhere, status] = ["form", "#anywhere", "#status"].map((selector) => document.querySelector(selector));
const ALL_SITES = { origins: chrome.runtime.getManifest().optional_host_permissions };

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { origin, protocol, hostname } = new URL(form.server.value);
  const allowed = await chrome.permissions.request({ origins: [`${protocol}//${hostname}/*`] });
  if (allowed) await chrome.storage.local.set({ server: origin, token: form.token.value.trim() });
  status.textContent = allowed ? "Saved." : "Not saved: the extension may not reach that server.";
});
anywhere.addEventListener("change", async () => {
  await (anywhere.checked ? chrome.permissions.request(ALL_SITES) : chrome.permissions.remove(ALL_SITES));
  anywhere.checked = await chrome.permissions.contains(ALL_SITES);
});

const { server, token } = await readSettings();
[form.server.value, form.token.value] = [server, token];
anywhere.checked = await chrome.permissions.contains(ALL_SITES);
