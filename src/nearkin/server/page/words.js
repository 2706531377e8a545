// Figures and names as the page shows them.

export const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export const quoted = (name) => `“${name}”`;

/** Rounded down, so that a doubt never shows as 100%. */
export const percent = (share) => `${(Math.floor(share * 1000) / 10).toFixed(1)}%`;

export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
