// Keeps the forms of the list pages and the address in step. They also work without this.
"use strict";

// Back restores what was typed before leaving, which is not what the restored list was filtered by.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.forms) form.reset();
});

// An empty field filters nothing, and would only lengthen the address.
document.addEventListener("formdata", ({ formData }) => {
  const filled = [...formData].filter(([, value]) => value !== "");
  for (const name of new Set(formData.keys())) formData.delete(name);
  for (const [name, value] of filled) formData.append(name, value);
}, true);
