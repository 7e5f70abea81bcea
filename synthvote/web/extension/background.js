// Sends one image, on a click, to the user's own server, and shows the answer on the page.

import { findMainImage, readImage, showNotice } from "./page.js";
import { readSettings } from "./settings.js";

chrome.runtime.onInstalled.addListener(() => {
  chrome.contextMenus.create({ id: "image", title: "Score this image", contexts: ["image"] });
  chrome.contextMenus.create({ id: "page", title: "Score this page's main image", contexts: ["page"] });
});
chrome.contextMenus.onClicked.addListener((click, tab) => score(tab, click.srcUrl));
chrome.action.onClicked.addListener((tab) => score(tab));

async function score(tab, clicked) {
  const inPage = async (func, ...args) => (await chrome.scripting.executeScript({ target: { tabId: tab.id }, func, args }))[0].result;
  try {
    await inPage(showNotice, "Scoring…", "");
  } catch {
    await chrome.action.setTitle({ tabId: tab.id, title: "The browser lets no extension work on this page" });
    return chrome.action.setBadgeText({ tabId: tab.id, text: "!" });
  }
  try {
    const address = clicked ?? (await inPage(findMainImage));
    if (!address) throw new Error("This page shows no image.");
    const answer = await ask(await download((await inPage(readImage, address)) ?? address));
    const [name, chance] = answer.task === "detection" ? ["AI", answer.pred] : answer.probabilities[0];
    const percent = Math.min(99.9, Math.max(0.1, 100 * chance)).toFixed(1);
    await inPage(showNotice, answer.verdict, `${name}: ${percent}%. ${answer.warning ?? "A score is evidence, never proof."}`);
  } catch (error) {
    await inPage(showNotice, "Not scored", error.message);
  }
}

async function download(address) {
  const response = await fetch(address).catch(() => {
    throw new Error(`${new URL(address).host || "This page"} keeps its images from extensions. Allow reading images in the extension's options.`);
  });
  if (!response.ok) throw new Error(`The image could not be loaded (${response.status}).`);
  return response.blob();
}

async function ask(image) {
  const { server, token } = await readSettings();
  const body = new FormData();
  body.append("file", image);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${server}/api/predict`, { method: "POST", body, headers }).catch(() => {
    throw new Error(`The server at ${server} is off. Start it with: synthvote serve --run DIR`);
  });
  const answer = await response.json().catch(() => ({}));
  if (answer.verdict) return answer;
  throw new Error(response.status !== 404 && answer.detail ? `The server says: ${answer.detail}.` : `${server} is no synthvote server.`);
}
