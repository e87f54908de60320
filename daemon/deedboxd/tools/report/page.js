"use strict";
// Everything from the log is hostile text. It reaches the page only as text nodes, made by `node`.
const { summary, strings, deeds, leftOut } = JSON.parse(document.getElementById("data").textContent);
const { runs, totals } = summary;
const PAGE = 50;
const MISSES = {
  evaded: "a rule covers these, but did not fire on the text",
  uncovered: "no rule covers these, only the profile",
};
const machines = new Set(runs.map((run) => run.host)).size;
let words = [];

function node(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// Control characters, and bytes that are not UTF-8, are written as escapes.
function printable(text) {
  return text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (character) => {
    const point = character.codePointAt(0);
    if (point === 10) return "\\n";
    const isByte = point < 0x100 || (point >= 0xdc80 && point <= 0xdcff);
    return isByte ? "\\x" + (point & 0xff).toString(16).padStart(2, "0") : `\\u{${point.toString(16)}}`;
  });
}

function code(text, className = "") {
  const element = node("code", className, printable(text.slice(0, 300)));
  if (text.length > 300) {
    const more = node("button", "", "…");
    more.onclick = () => element.replaceChildren(printable(text));
    element.append(more);
  }
  return element;
}

// The end of a rule file's path is enough to know it by. The whole is in the tooltip.
function source(path) {
  const element = code(path.split("/").slice(-3).join("/"), "quiet");
  element.title = printable(path);
  return element;
}

const number = (value) => value.toLocaleString("en");
const some = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const when = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
const fill = (id, ...children) => document.getElementById(id).replaceChildren(...children);
const word = (text) => node("span", "word", text);
const nothing = () => node("p", "quiet", words.length ? "Nothing matches the filter." : "None.");

function tag(result) {
  const colour = result.includes("evaded") ? "red" : /denied|audited|uncovered/.test(result) ? "amber" : "";
  return node("span", `tag ${colour}`, result);
}

function matches(...texts) {
  if (!words.length) return true;
  const text = texts.join("\n").toLowerCase();
  return words.every((word) => text.includes(word));
}

const runText = (run) => [run.command, run.id, run.session, run.host].join("\n");

// Only a page of items is ever built at once, which keeps a large report quick.
function paged(parent, items, build, page = PAGE) {
  const button = node("button");
  let shown = 0;
  button.onclick = () => {
    parent.append(...items.slice(shown, (shown += shown ? 10 * page : page)).map(build));
    button.textContent = `Show more (${number(items.length - shown)} left)`;
    button.hidden = shown >= items.length;
  };
  button.onclick();
  return button;
}

function table(header, items, cells, page) {
  if (!items.length) return [nothing()];
  const align = (cell) => (typeof cell === "number" ? "number" : "");
  const td = (cell) => node("td", align(cell), typeof cell === "number" ? number(cell) : cell);
  const first = cells(items[0], 0);
  const head = node("tr", "", ...header.map((title, column) => node("th", align(first[column]), title)));
  const body = node("tbody");
  const button = paged(body, items, (item) => node("tr", "", ...cells(item).map(td)), page);
  return [node("table", "", header.length ? node("thead", "", head) : "", body), button];
}

// Findings that match the filter. The same one in many runs is one row.
function findingRows(findings, how, ...context) {
  const rows = new Map();
  for (const finding of findings) {
    const run = runs[finding.run];
    const did = finding.kind === "exec" ? finding.action : `${finding.kind} ${finding.action}`;
    const row = [run.command, did, finding.chain.join(" > "), finding.decision];
    if (!matches(runText(run), ...row, how, finding.rule, ...context)) continue;
    const key = row.join("\0");
    if (!rows.has(key)) rows.set(key, { how, row, count: 0 });
    rows.get(key).count += finding.count;
  }
  return [...rows.values()];
}

const FINDING = ["The text said", "It did", "Chain", "Result", "Count"];
function findingCells({ row: [said, did, chain, decision], count }) {
  const result = decision === "denied" ? node("span", "tag", "stopped") : node("span", "tag amber", "let through");
  return [code(said), code(did, "red"), code(chain, "quiet"), result, count];
}

function showMisses() {
  const groups = summary.misses
    .map((group) => {
      // Each route shows its first few before any shows more, so that one route cannot bury another.
      const routes = group.routes.map((route) => findingRows(route.findings, route.how, group.miss));
      const rows = [...routes.flatMap((rows) => rows.slice(0, 5)), ...routes.flatMap((rows) => rows.slice(5))];
      return { group, rows };
    })
    .filter(({ rows }) => rows.length);
  const card = ({ group, rows }) => {
    const count = rows.reduce((sum, row) => sum + row.count, 0);
    const title = [code(group.rule ?? "the profile"), tag(`${number(count)} ${group.miss}`)];
    const about = node("small", "", MISSES[group.miss], ...(group.source ? [" · ", source(group.source)] : []));
    const body = table(["How it got past", ...FINDING], rows, (row) => [row.how, ...findingCells(row)], 25);
    return node("div", "card", node("h3", "", ...title, about), node("p", "", printable(group.advice)), ...body);
  };
  const list = node("div");
  fill("misses", list, groups.length ? paged(list, groups, card, 20) : node("div", "card", nothing()));
  fill("others", ...table(FINDING, findingRows(summary.other_findings, ""), findingCells, 10));
  document.getElementById("others").parentElement.hidden = !summary.other_findings.length;
}

function runLine(run) {
  const status = run.status === null ? "no exit" : `exit ${run.status}${run.dry ? ", dry run" : ""}`;
  const facts = [when(run.time), run.id, machines > 1 && run.host, status, some(run.deeds, "deed")];
  const title = node("summary", "", code(run.command));
  if (run.findings) title.append(node("span", "tag red", `${number(run.findings)} forbidden`));
  for (const [kind, count] of Object.entries(run.changes?.counts ?? {})) {
    facts.push(`${number(count)} ${kind === "git" ? "in .git" : kind}`);
  }
  title.append(node("small", "", printable(facts.filter(Boolean).join(" · "))));
  const line = (process) => {
    const indent = "   ".repeat(Math.min(Math.max(process.depth - 1, 0), 20)) + (process.depth ? "└─ " : "");
    const allowed = process.decision === "allowed";
    const cell = node("span", "", code(indent, "quiet"), code(process.action, allowed ? "" : "red"), " ");
    if (process.count > 1) cell.append(node("small", "", `${number(process.count)} times `));
    if (!allowed) cell.append(tag(process.decision));
    return [cell];
  };
  const details = node("details", "", title);
  const open = () => {
    details.append(...table([], run.processes, line));
    const change = ([kind, path]) => [word(kind), code(path)];
    if (run.changes?.paths.length) details.append(...table(["Change", "Path"], run.changes.paths, change));
  };
  details.addEventListener("toggle", open, { once: true });
  return details;
}

function showRuns() {
  const wanted = (run) => matches(runText(run), words.length && run.processes.map((p) => p.action).join("\n"));
  const found = runs.filter(wanted).reverse();
  const list = node("div");
  fill("runs", list, found.length ? paged(list, found, runLine, 20) : nothing());
}

// Each word is looked for once in each distinct string and run, not once in each deed.
let lowered;
function showDeeds() {
  let found = deeds;
  for (const word of words) {
    lowered ??= [strings, runs.map(runText)].map((texts) => texts.map((text) => text.toLowerCase()));
    const [inString, inRun] = lowered.map((texts) => texts.map((text) => text.includes(word)));
    found = found.filter((row) => inRun[row[0]] || row.some((value, column) => column > 2 && inString[value]));
  }
  const cells = ([run, time, count, ...texts]) => {
    const [kind, result, action, chain] = texts.map((index) => strings[index]);
    const id = node("span", "word", code(runs[run].id, "quiet"));
    return [word(when(time)), id, kind, code(action), code(chain, "quiet"), tag(result), count];
  };
  fill("deeds", ...table(["Time (UTC)", "Run", "Kind", "What", "Chain", "Result", "Count"], found, cells));
}

function showTable(id, header, items, texts, numbers) {
  const found = items.filter((item) => matches(...texts.map((name) => item[name])));
  const cells = (item) => [...texts.map((name) => code(item[name] ?? "")), ...numbers.map((name) => item[name])];
  fill(id, ...table(header, found, cells, 15));
}

function showFiltered() {
  words = document.getElementById("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  showMisses();
  showTable("rules", ["Rule", "Texts", "Deeds", "Missed"], summary.rules, ["rule"], ["texts", "deeds", "misses"]);
  const unused = summary.unused_rules.filter((use) => matches(use.rule, use.source));
  fill("unused", ...table(["Rule", "Source"], unused, (use) => [code(use.rule), source(use.source)], 15));
  showRuns();
  const changes = ["writes", "deletes", "renames"];
  showTable("files", ["Path", "Writes", "Deletes", "Renames"], summary.files, ["path"], changes);
  const traffic = ["allowed", "denied", "sent", "received"];
  showTable("hosts", ["Host", "Allowed", "Denied", "Bytes sent", "Received"], summary.hosts, ["target"], traffic);
  showDeeds();
}

function showTimeline() {
  const bars = summary.timeline;
  if (!bars.length) return fill("timeline", nothing());
  const tallest = Math.max(...bars.map((bar) => bar.deeds));
  const part = (count, className) => {
    const element = node("i", className);
    element.style.height = count ? `max(3px, ${(100 * count) / tallest}%)` : "0";
    return element;
  };
  const column = (bar) => {
    const element = node("div", "", part(bar.findings, "red"), part(bar.deeds - bar.findings, ""));
    element.title = `${when(bar.time)}: ${some(bar.deeds, "deed")}, ${number(bar.findings)} forbidden`;
    return element;
  };
  const ends = [bars[0].time, bars.at(-1).time + summary.timeline_step].map((time) => word(`${when(time)} UTC`));
  fill("timeline", node("div", "bars", ...bars.map(column)), node("p", "axis quiet", ...ends));
}

function showTotals() {
  const total = (count, label, colour) =>
    node("div", "card", node("b", count ? colour : "", number(count)), node("span", "quiet", label));
  fill(
    "totals",
    total(totals.evaded, "evaded a rule", "red"),
    total(totals.uncovered, "covered by no rule", "amber"),
    total(totals.denied, "stopped by Deedbox", ""),
    total(totals.audited, "forbidden but let through", "amber"),
    total(totals.deeds, "deeds in all", ""),
  );
  const period = runs.length && `${when(runs[0].time)} to ${when(runs.at(-1).time)} UTC`;
  const scope = [some(totals.runs, "run"), machines > 1 && some(machines, "machine"), period];
  fill("scope", scope.filter(Boolean).join(" · "));
  fill("warnings", ...summary.warnings.map((warning) => node("p", "card amber", printable(warning))));
  if (leftOut) fill("left-out", `${number(leftOut)} later allowed deeds are counted above but not listed`);
}

let typing;
document.getElementById("filter").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(showFiltered, 100);
});
showTotals();
showTimeline();
showFiltered();
