// Making elements. Strings become text nodes, so no name or value is ever read as HTML.

/** `element("td.number", {title, onclick}, ...children)`. Children that are false or null are left out. */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) made.setAttribute(name, value === true ? "" : value);
  }
  return fill(made, ...children);
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return parent;
}

export function button(label, onclick, look = "") {
  return element(`button${look}`, { type: "button", onclick }, label);
}

/** A row of buttons, of which one is pressed. */
export function switcher(label, choices, chosen, onchoose) {
  const buttons = choices.map(([value, text]) => {
    const choose = () => {
      for (const other of buttons) other.ariaPressed = other === own;
      onchoose(value);
    };
    const own = button(text, choose);
    own.ariaPressed = value === chosen;
    return own;
  });
  return element("div.switcher", { role: "group", "aria-label": label }, buttons);
}

/** Lets the arrow keys move among a container's items, which together take one press of Tab. */
export function roving(container, items, [back, forth]) {
  container.addEventListener("keydown", (event) => {
    const all = [...container.querySelectorAll(items)];
    const at = all.indexOf(event.target);
    const next = all[{ [back]: at - 1, [forth]: at + 1, Home: 0, End: all.length - 1 }[event.key]];
    if (at < 0 || !next) return;
    event.preventDefault();
    [event.target.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  });
}

/** A panel over the page. The browser keeps the focus inside it, closes it on Escape and gives the focus back. */
export function drawer(title, actions, ...content) {
  const close = button("Close", () => dialog.close());
  const head = element("header", {}, element("h2", {}, title), actions, close);
  const dialog = element("dialog", { "aria-label": title, closedby: "any", onclose: () => dialog.remove() }, head, content);
  document.body.append(dialog);
  dialog.showModal();
  close.focus();
  return dialog;
}

export const withCommas = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${withCommas(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
