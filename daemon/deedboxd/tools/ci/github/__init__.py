"""The programs of the GitHub Action. They run on the runner, outside the sandbox, and call the daemon.

`stages` is the action's pre, main and post. It sets up three ways in, which all lead to `enter`:

| A step that is | Is caught by |
|---|---|
| `run:` | A shim on the runner's PATH for every program, and BASH_ENV for a bash that is named by its path |
| JavaScript, on GitHub | A stub that the action's manifest is made to name (`manifests`) |
| JavaScript, under act | NODE_OPTIONS, which GitHub refuses. act copies an action afresh for each stage. |

`coverage` lists the steps that none of these can catch.
"""
