// Each figure carries a map of superpixels and, for each proposal, a row of bits over them.
const COLOURS = [[255, 59, 48], [255, 214, 10], [10, 200, 255]];

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

async function activate(figure) {
  const regions = JSON.parse(figure.querySelector("script").textContent);
  const labels = new Uint16Array(await unpack(regions.labels));
  const bits = new Uint8Array(await unpack(regions.bits));
  const canvas = figure.querySelector("canvas");
  const caption = figure.querySelector(".ranks");
  const { width, height } = canvas;
  const rowBytes = bits.length / regions.predicted.length;
  const covers = (rank, label) => (bits[rank * rowBytes + (label >> 3)] >> (label & 7)) & 1;
  let pointed = null;
  let page = 0;

  function labelAt(event) {
    const box = canvas.getBoundingClientRect();
    const scale = Math.max(width / box.width, height / box.height);
    const x = Math.floor((event.clientX - box.x - box.width / 2) * scale + width / 2);
    const y = Math.floor((event.clientY - box.y - box.height / 2) * scale + height / 2);
    return x >= 0 && x < width && y >= 0 && y < height ? labels[y * width + x] : null;
  }

  function paint(ranks) {
    const image = new ImageData(width, height);
    const fill = (at, [red, green, blue], alpha) => {
      image.data[4 * at] = red;
      image.data[4 * at + 1] = green;
      image.data[4 * at + 2] = blue;
      image.data[4 * at + 3] = alpha;
    };
    for (let at = 0; ranks.length && at < labels.length; at++) {
      if (!covers(ranks[0], labels[at])) fill(at, [0, 0, 0], 140);
    }
    for (let place = ranks.length - 1; place >= 0; place--) {
      const inside = (x, y) =>
        x >= 0 && x < width && y >= 0 && y < height && covers(ranks[place], labels[y * width + x]);
      const reach = place ? 2 : 3;
      for (let y = 0; y < height; y++) {
        for (let x = 0; x < width; x++) {
          if (!inside(x, y)) continue;
          const deep = inside(x - reach, y) && inside(x + reach, y);
          if (!(deep && inside(x, y - reach) && inside(x, y + reach))) {
            fill(y * width + x, COLOURS[place], 255);
          }
        }
      }
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
  }

  function describe(ranks) {
    caption.replaceChildren(pointed === null || ranks.length ? "" : "no top proposal covers this");
    ranks.forEach((rank, place) => {
      const swatch = document.createElement("span");
      swatch.className = "swatch";
      swatch.style.setProperty("--run", `rgb(${COLOURS[place]})`);
      const iou = regions.predicted[rank];
      caption.append(swatch, iou === null ? `#${rank}` : `#${rank} (IoU ~${iou.toFixed(2)})`);
    });
  }

  function show(label, step) {
    if (label === pointed && !step) return;
    page = label === pointed ? page + step : 0;
    pointed = label;
    const covering = [...regions.predicted.keys()].filter((r) => label !== null && covers(r, label));
    if (page * COLOURS.length >= covering.length) page = 0;
    const ranks = covering.slice(page * COLOURS.length, (page + 1) * COLOURS.length);
    paint(ranks);
    describe(ranks);
  }

  canvas.addEventListener("mousemove", (event) => show(labelAt(event), 0));
  canvas.addEventListener("click", (event) => show(labelAt(event), 1));
  canvas.addEventListener("mouseleave", () => show(null, 0));
  figure.classList.add("ready");
}

document.querySelectorAll(".gallery figure").forEach(activate);
