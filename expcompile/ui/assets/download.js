// Saves a file that the server has just made. The same one may be sent again before the server hears of it.
export default function ({ data, setStateValue }) {
  if (window.lastDownload === data.id) return;
  window.lastDownload = data.id;
  const bytes = Uint8Array.from(atob(data.base64), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: data.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
  setStateValue("saved", data.id);
}
