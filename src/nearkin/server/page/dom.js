// Building elements. Users' text only ever becomes a text node or a property, never markup.

export const byId = (id) => document.getElementById(id);

/** `h("p.note", { title }, "text")`. Children that are false or null are left out. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  if (classes.length) element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child !== false && child != null));
  return element;
}

/** Such as "button.primary". With a `key`, pressing that has the same effect in a review. */
export function button(selector, text, onclick, { key, label } = {}) {
  const element = h(selector, { type: "button", onclick, ariaLabel: label ?? null }, text);
  if (key) {
    element.ariaKeyShortcuts = key;
    element.prepend(h("kbd", { ariaHidden: "true" }, key));
  }
  return element;
}

/**
 * Make a container hold one element for each key, without moving those that it has. So each keeps
 * its place, its state and the focus. An element has its key as `key`.
 */
export function reconcile(container, keys, make) {
  const wanted = new Set(keys);
  for (const element of [...container.children]) {
    if (!wanted.has(element.key)) removeKeepingFocus(element);
  }
  const present = new Map([...container.children].map((element) => [element.key, element]));
  let next = null;
  for (const key of keys.toReversed()) {
    next = present.get(key) ?? container.insertBefore(Object.assign(make(key), { key }), next);
  }
}

export function removeKeepingFocus(element) {
  if (element.contains(document.activeElement)) {
    const neighbour = element.nextElementSibling ?? element.previousElementSibling;
    const heir = neighbour?.querySelector("summary, button") ?? element.parentElement;
    heir.focus({ preventScroll: true });
  }
  element.remove();
}
