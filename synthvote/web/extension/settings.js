export const readSettings = () => chrome.storage.local.get({ server: "http://127.0.0.1:8000", token: "" });
