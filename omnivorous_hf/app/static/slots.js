// Runs once for each tab's slots, with Gradio's `element`, `props`, `trigger`, `upload` and `server`.
// A slot's value has a modality, and perhaps an encoding, a file's name and, unless that is an example, its upload.
const copy = (value) => JSON.parse(JSON.stringify(value));
const slots = [...element.querySelectorAll(".slot")];
const arriving = slots.map(() => null); // the file that each is uploading
let values = copy(props.value);

function draw(slot, number) {
  const value = values[number];
  slot.classList.toggle("filled", "name" in value);
  slot.querySelector(".name").textContent = arriving[number] ? "Uploading…" : (value.name ?? "Empty");
  slot.querySelector(".modality").value = value.modality;
  for (const option of slot.querySelectorAll("[data-for]")) {
    option.hidden = option.disabled = !option.dataset.for.split(" ").includes(value.modality);
  }
  slot.querySelector(".encoding").value = value.encoding ?? "";

  const picture = slot.querySelector("img");
  const key = JSON.stringify(value);
  if (picture.dataset.key === key) return;
  picture.dataset.key = key;
  picture.removeAttribute("src");
  if ("name" in value) {
    server.preview(value).then((url) => url && picture.dataset.key === key && (picture.src = url));
  }
}

function commit() {
  slots.forEach(draw);
  props.value = copy(values);
  trigger("input");
}

async function take(file, number) {
  // An example has nothing to do with the visitor's own scene, so none stays beside it.
  values = values.map((value) => (value.upload ? value : { modality: value.modality, encoding: value.encoding }));
  values[number] = { modality: values[number].modality, encoding: values[number].encoding };
  arriving[number] = file;
  slots.forEach(draw);
  const sent = await upload(file).catch(() => null); // Gradio shows why it failed
  if (arriving[number] !== file) return;
  arriving[number] = null;
  if (sent) Object.assign(values[number], { name: file.name, upload: sent.path });
  commit();
}

slots.forEach((slot, number) => {
  const on = (selector, event, action) => slot.querySelector(selector).addEventListener(event, action);
  const takeAll = (files) => [...files].slice(0, slots.length - number).forEach((file, n) => take(file, number + n));
  on("input", "change", ({ target }) => {
    takeAll(target.files);
    target.value = "";
  });
  on(".modality", "change", ({ target }) => {
    Object.assign(values[number], { modality: target.value, encoding: "" });
    commit();
  });
  on(".encoding", "change", ({ target }) => {
    values[number].encoding = target.value;
    commit();
  });
  on(".clear", "click", () => {
    arriving[number] = null;
    values[number] = { modality: values[number].modality };
    commit();
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    slot.addEventListener(type, (event) => {
      event.preventDefault();
      slot.classList.toggle("over", type === "dragover");
      if (type === "drop") takeAll(event.dataTransfer.files);
    });
  }
});

element.querySelectorAll(".examples button").forEach((button, number) => {
  button.addEventListener("click", () => {
    arriving.fill(null);
    values = copy(props.examples[number]);
    commit();
  });
});

commit();
