// These run inside the page, and only after a click. Each is sent there alone, so none may use another.

// The largest picture that is in view, or else the largest of all.
export function findMainImage() {
  const area = (image) => {
    const { left, right, top, bottom, width, height } = image.getBoundingClientRect();
    const visible = Math.max(0, Math.min(right, innerWidth) - Math.max(left, 0)) * Math.max(0, Math.min(bottom, innerHeight) - Math.max(top, 0));
    return visible + (width * height) / 1000;
  };
  const pictures = [...document.images].filter((image) => image.naturalWidth >= 32 && area(image) > 0);
  return pictures.sort((a, b) => area(b) - area(a))[0]?.currentSrc ?? null;
}

// With the page's own rights, which reach its blob: addresses and images behind a login.
export async function readImage(address) {
  try {
    const response = await fetch(address, { cache: "force-cache" });
    if (!response.ok) return null;
    const reader = new FileReader();
    reader.readAsDataURL(await response.blob());
    return await new Promise((done) => (reader.onloadend = () => done(reader.result)));
  } catch {
    return null;
  }
}

export function showNotice(title, detail) {
  document.getElementById("synthvote-notice")?.remove();
  const host = Object.assign(document.createElement("div"), { id: "synthvote-notice" });
  const part = (tag, textContent, style) => {
    const made = Object.assign(document.createElement(tag), { textContent });
    made.style.cssText = style;
    return made;
  };
  const box = part(
    "div",
    "",
    `all: initial; position: fixed; z-index: 2147483647; top: 16px; right: 16px; max-width: min(340px, 80vw);
     padding: 12px 16px; border-radius: 8px; background: #1b1f27; color: #fff; font: 15px/1.4 system-ui, sans-serif;
     box-shadow: 0 4px 16px #0006; overflow-wrap: anywhere;`,
  );
  const close = part("button", "Close", "margin-top: 8px; font: inherit;");
  close.onclick = () => host.remove();
  box.role = "status";
  box.append(part("div", title, "font-weight: 650; font-size: 17px;"), part("div", detail, ""), close);
  host.attachShadow({ mode: "open" }).append(box);
  document.documentElement.append(host);
}
