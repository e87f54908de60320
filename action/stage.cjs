// Runs one stage of Deedbox's action. Only a JavaScript action can have a `pre` and a `post`.
const { spawnSync } = require("node:child_process");

module.exports = (stage) => {
  // The parent is the runner, which starts every step.
  const words = ["-p", `${__dirname}/setup`, stage, String(process.ppid)];
  const done = spawnSync("bash", words, { stdio: "inherit" });
  if (stage === "pre" && done.status !== 0) {
    // A step before Deedbox's may yet install what is missing. If none does, `main` fails.
    console.log("Deedbox cannot start yet, and will try again at its own step.");
  } else {
    process.exitCode = done.status ?? 1;
  }
};
