// Links and forms change the address, and the server draws the page for it. Figures and downloads follow on demand.
const go = (search) => {
  if (search !== location.search) history.pushState(null, '', location.pathname + search);
  trigger('select');
};
const part = (kind, name, search) => server.fetch_part({ search: search ?? location.search, kind, name });
const save = (text, type, name) => {
  const link = Object.assign(document.createElement('a'), { href: URL.createObjectURL(new Blob([text], { type })), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10000);
};
const tip = document.body.appendChild(Object.assign(document.createElement('div'), { id: 'tip', hidden: true }));
const wordUnder = (event) => event.target.closest?.('[data-words] .mark-symbol path')?.getAttribute('aria-label');
let view = null;

window.groundlab = {
  drawn(pane) {
    tip.hidden = true;
    const page = pane.querySelector('[data-page]');
    if (page) {
      document.title = `${pane.querySelector('h1')?.textContent ?? ''} · groundlab`;
      if (page.dataset.page !== view) window.scrollTo(0, 0);
      view = page.dataset.page;
    }
    // A slow reply can come after the user has moved on, and must not pass for another feature's or run's.
    const address = document.querySelector('[data-address]')?.dataset.address;
    for (const reply of document.querySelectorAll('[data-reply-to]')) reply.hidden = reply.dataset.replyTo !== address;
    if (pane.querySelector('[data-reply-to]:not([hidden]) [data-refresh]')) trigger('select');
    pane.querySelectorAll('[data-figure] .canvas:empty').forEach(async (canvas) => {
      const { figure, search } = canvas.parentElement.dataset;
      const { text, problem } = await part('figure', figure, search);
      if (problem) canvas.textContent = problem;
      else canvas.innerHTML = text;
    });
  },
};

document.addEventListener('click', async (event) => {
  const target = (selector) => event.target.closest?.(`.pane ${selector}`);
  const link = target('a[href^="?"]') ?? (target('a') || getSelection().toString() ? null : target('tr[data-link]')?.querySelector('a'));
  const [word, table, figure, copy] = [wordUnder(event), target('[data-table]'), target('[data-svg]'), target('[data-copy]')];
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(link.getAttribute('href'));
  } else if (word) {
    go(`${target('[data-words]').dataset.words}&${new URLSearchParams({ word })}`);
  } else if (table) {
    const { text, problem } = table.dataset.text ? table.dataset : await part('table', table.dataset.table, table.dataset.search);
    if (problem) table.textContent = problem;
    else save(text, 'text/csv', `${table.dataset.table}.csv`);
  } else if (figure) {
    const [name, drawn] = [figure.dataset.svg, figure.closest('figure')?.querySelector('svg')];
    save(drawn ? new XMLSerializer().serializeToString(drawn) : (await part('figure', name)).text, 'image/svg+xml', `${name}.svg`);
  } else if (copy) {
    const code = copy.parentElement.querySelector('pre');
    getSelection().selectAllChildren(code); // which is all that a page can do without https or localhost
    await navigator.clipboard?.writeText(code.textContent);
    copy.textContent = navigator.clipboard ? 'Copied' : 'Selected: press Ctrl+C';
  }
});

const submit = (form) => go(`?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
document.addEventListener('submit', (event) => {
  if (!event.target.closest('.pane')) return;
  event.preventDefault();
  submit(event.target);
});
document.addEventListener('change', (event) => {
  if (event.target.matches('.pane form :is(select, [type=checkbox])')) submit(event.target.form);
});
document.addEventListener('mousemove', (event) => {
  const word = wordUnder(event);
  Object.assign(tip, { hidden: !word, textContent: word ?? '' });
  Object.assign(tip.style, { left: `${event.clientX + 12}px`, top: `${event.clientY + 12}px` });
});
window.addEventListener('popstate', () => trigger('select'));
