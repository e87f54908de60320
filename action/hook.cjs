// Hands a JavaScript action to Deedbox before any of its code has loaded. A copy lies in the job's folder.
const { spawnSync } = require("node:child_process");
const job = require("./job.json");

function enter(stage, script) {
  const program = ["-I", "-m", "deedboxd.tools.ci.github.enter", __dirname, stage];
  const words = [process.execPath, ...process.execArgv, script, ...process.argv.slice(2)];
  process.exit(spawnSync(job.python, [...program, ...words], { stdio: "inherit" }).status ?? 125);
}

// On GitHub, each action's manifest names a stub that calls this.
module.exports = enter;

// Under act, NODE_OPTIONS loads this file into every Node.js. Only what the runner starts is a step.
const script = process.argv[1];
if (job.under_act && process.ppid === job.runner && script && !script.startsWith(`${job.own_action}/action/`)) {
  enter("any", script);
}
