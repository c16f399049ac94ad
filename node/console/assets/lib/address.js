// All that decides what a page shows is in its address, after the #, so that the address can be shared.

/** @typedef {Record<string, string | number | undefined>} Options */

/** @param {string[]} path @param {Options} [options] Those that are empty are left out. */
export function href(path, options = {}) {
  const given = Object.entries(options).filter(([, value]) => value !== undefined && value !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${query && `?${query}`}`;
}

export function path() {
  const [parts = ""] = location.hash.slice(2).split("?");
  try {
    return parts.split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [parts];
  }
}

function options() {
  return new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
}

/** Empty if the address does not have it. @param {string} name */
export function option(name) {
  return options().get(name) ?? "";
}

/** The present address with other options. @param {Options} changes */
export function withOptions(changes) {
  return href(path(), { ...Object.fromEntries(options()), ...changes });
}

/** Changes options without opening the page anew, or adding to the history. @param {Options} changes */
export function setOptions(changes) {
  history.replaceState(null, "", withOptions(changes));
}
