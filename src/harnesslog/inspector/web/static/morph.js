// Makes what is on the page equal to a newer version of it, and touches only what differs.
// The nodes that stay keep their selection, focus, scroll position and typed text.

// Two nodes of one parent are the same thing if they have the same key. Those that share a key pair up in order.
function keyOf(node) {
  // A text node's key comes from the element before it, or gaps would pair up wrongly and make the elements move.
  if (node.nodeType !== Node.ELEMENT_NODE) {
    return `${node.nodeName} ${node.previousElementSibling ? keyOf(node.previousElementSibling) : ""}`;
  }
  if (node.matches("option")) return `OPTION ${node.value}`;
  const own = (element) => element?.id || element?.dataset.key || element?.getAttribute("name");
  const link = node.matches("tr") ? node.querySelector("[data-key], a") : null;
  const heading = node.matches("section") ? node.querySelector("h2")?.firstChild?.textContent : null;
  return `${node.nodeName} ${own(node) || own(link) || link?.getAttribute("href") || heading || node.classList[0]}`;
}

function morphText(node, text) {
  const old = node.data;
  const shorter = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (end < shorter - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

function morphAttributes(node, next) {
  for (const name of new Set([...node.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue; // The reader decides what is open.
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

function isInUse(node) {
  const { anchorNode, focusNode } = getSelection();
  return [document.activeElement, anchorNode, focusNode].some((used) => node.contains(used));
}

function morphChildren(parent, next) {
  const unused = new Map();
  for (const child of [...parent.childNodes].reverse()) {
    const key = keyOf(child);
    unused.get(key)?.push(child) ?? unused.set(key, [child]);
  }
  const pairs = [...next.childNodes].map((wanted) => [unused.get(keyOf(wanted))?.pop(), wanted]);
  for (const child of [...unused.values()].flat()) child.remove();
  let cursor = parent.firstChild;
  for (const [kept, wanted] of pairs) {
    // A node that moves loses its state, so one that is in use stays, and those before it are put back later.
    if (kept?.parentNode === parent && kept !== cursor && isInUse(kept)) {
      while (cursor !== kept) (cursor = cursor.nextSibling).previousSibling.remove();
    }
    if (kept && kept === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(kept ?? wanted, cursor);
    if (kept) morph(kept, wanted);
  }
}

export function morph(node, next) {
  if (node.isEqualNode(next)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return morphText(node, next.data);
  morphAttributes(node, next);
  morphChildren(node, next);
}
