// The content of the panes for answers, errors and analyses. Each function turns a message into elements.

import { createIntervalChart, createSweepChart } from "./charts.js";
import { capitalizeText, createCode, createElement, createLink, createNote, createTable, formatNumber } from "./dom.js";

const MAX_LISTED_LINES = 30;

/** The library's messages have code between backticks. */
const formatMessage = (text) => capitalizeText(text).split("`").map((part, index) => (index % 2 ? createCode(part) : part));
const createLineLink = (editor, line, column) => createLink(`line\u00a0${line}`, () => editor.revealLine(line, column));
const createParagraph = (...children) => createElement("p", {}, children);

function createMagnitude(value, maximum) {
  const style = { width: `${(4 * Math.abs(value)) / (maximum || 1)}rem` };
  return value !== null && [formatNumber(value, 3), createElement("span", { class: "magnitude", style })];
}

export function renderAnswers({ answers, warnings }, onSelect) {
  const createHint = (text) => createElement("p", { class: "hint" }, formatMessage(text));
  return [
    warnings.map(createHint),
    answers.length === 0 && createHint("the base has no query. Add a line that starts with `?`, or click the ? beside a bar."),
    answers.map(({ query, text, label, isExact, note, entries, entryCount }) =>
      createElement("button", { class: "answer", "data-query": query, click: () => onSelect(query) },
        createElement("span", {}, createCode(query), createElement("strong", {}, text),
          label !== text && createElement("span", { class: "note" }, label || (isExact ? "exact" : "sampled"))),
        note && createElement("span", { class: "note" }, note),
        entries.map(([name, value]) => createElement("span", { class: "entry" }, createCode(name), value)),
        entryCount > entries.length && createElement("span", { class: "note" }, `${entryCount - entries.length} more in the CSV`))),
  ];
}

export function renderError({ message, fix, marks, locations }, editor) {
  return [
    createElement("h3", {}, formatMessage(message)),
    marks.slice(0, MAX_LISTED_LINES).map(({ line, column }) =>
      createParagraph(createLineLink(editor, line, column), "\u2003", createCode(editor.getLine(line).slice(0, 200)))),
    marks.length > MAX_LISTED_LINES && createNote(`${marks.length - MAX_LISTED_LINES} more lines are marked.`),
    locations.map((location) => createParagraph(createCode(location))),
    fix && createElement("p", { class: "fix" }, createElement("strong", {}, "Fix: "), formatMessage(fix)),
  ];
}

export function renderBets({ bets, betCount, sureLoss }) {
  return [
    createElement("h3", {}, "The Dutch book"),
    createParagraph("Whoever holds these beliefs accepts these bets, and loses at least ",
      createElement("strong", {}, formatNumber(sureLoss)), " whatever happens."),
    createTable(["Line", "Bet", "Belief"], bets.map(([line, bet, belief]) => [line, bet, createCode(belief)])),
    createNote("A bet costs the belief's number, pays its left side, and is called off if its condition fails.",
      betCount > bets.length && ` ${betCount - bets.length} more bets are not shown.`),
  ];
}

export function renderRepair({ text, isEdit }, editor, onApply) {
  const [before, after] = [editor.text, text].map((source) => new Set(source.split("\n")));
  const listLines = (tag, sign, lines) =>
    [...lines].slice(0, MAX_LISTED_LINES).map((line) => createElement(tag, {}, createCode(`${sign} ${line}`)));
  return [
    createElement("h3", {}, "The repair"),
    createParagraph("These are the nearest consistent numbers, by the sum of squared moves."),
    createElement("button", { class: "primary", click: onApply }, isEdit ? "Apply the repair" : "Open the repair as a new base"),
    isEdit && createElement("div", {}, listLines("del", "−", before.difference(after)), listLines("ins", "+", after.difference(before))),
  ];
}

/** By message type. `context` has the `editor`, and the pane's `width`, `height` and `fontSize`. */
export const ANALYSIS_RENDERERS = {
  error: ({ message, fix }) => [createParagraph(formatMessage(message)), fix && createNote(formatMessage(fix))],

  bounds: (bounds, { width, fontSize }) => [
    bounds.lower !== null && bounds.upper !== null && createIntervalChart(bounds, width, fontSize),
    createTable(bounds.header.map(capitalizeText),
      bounds.rows.map(([query, ...cells]) => [createCode(query), ...cells.map((cell) => formatNumber(cell, 9))])),
    createNote(bounds.note ?? "Every distribution that satisfies the base gives an answer within these bounds."),
  ],

  explain({ statements, otherCount }, { editor }) {
    if (statements.length === 0) return createParagraph("No statement bears on this answer: it comes from indifference alone.");
    const maximum = Math.max(...statements.map(({ sensitivity }) => Math.abs(sensitivity)));
    return [
      createTable(["Line", "Statement", "Answer without it", "Sensitivity"],
        statements.map(({ line, statement, without, note, sensitivity }) => [
          line && createLineLink(editor, line), createCode(statement), [without, note && createNote(note)],
          createMagnitude(sensitivity, maximum),
        ])),
      createNote("Sensitivity is the derivative of the answer in the statement's number.",
        otherCount > 0 && ` The list omits ${otherCount} of the statements linked to the query.`),
    ];
  },

  ask: ({ caption, candidates }) => [
    createTable(["Question", "P(yes)", "Expected gain, in bits"], candidates.map(({ question, probability, gain, status }) => [
      [createCode(question), status !== "ok" && ` (${status})`], formatNumber(probability, 3), createMagnitude(gain, candidates[0].gain),
    ])),
    createNote(caption),
  ],

  sweep({ points, limits }, { width, height, fontSize }) {
    const hasValue = (point) => typeof point.value === "number";
    const [answered, missing] = [points.filter(hasValue), points.filter((point) => !hasValue(point))];
    const getReason = (point) => point.error?.message ?? point.note ?? point.status;
    const lines = limits.filter(hasValue)
      .map(({ value, tolerance }) => ({ value, label: tolerance === "vanishing" ? "limit, ε→0:" : "limit" }));
    const notes = [
      missing.length > 0 && `No answer at size ${missing.map((point) => point.size).join(", ")}: ${getReason(missing[0])}`,
      ...limits.filter((limit) => limit.status !== "ok").map((limit) => `Limit: ${getReason(limit)}`),
    ].filter(Boolean);
    const chartHeight = Math.max(7 * fontSize, height - 2 * fontSize * notes.length);
    return [
      answered.length > 0 && createSweepChart(answered, lines, width, chartHeight, fontSize),
      notes.map((note) => createNote(formatMessage(note))),
    ];
  },
};
