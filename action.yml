name: Deedbox
description: Run the rest of the job in a sandbox, actions included, with egress control and a report.
branding:
  icon: shield
  color: gray-dark

inputs:
  mode:
    description: enforce, or audit to let forbidden connections and commands through. Default is the profile's.
    default: ""
  profile:
    description: A built-in profile's name, or a path from the workspace. Default is .deedbox.toml.
    default: ""
  fail-on:
    description: Any of denial, miss, change, persistence, new and uncovered, with commas between them, or never.
    default: ""
  exempt:
    description: Steps that run outside the sandbox, by their id or their action's owner/name, with commas between them.
    default: ""
  agent:
    description: An agent whose rules apply to the steps too, or all. Default is none.
    default: ""
  base:
    description: The branch or full commit hash that the profile comes from. Default is the base branch.
    default: ""
  token:
    description: Used only to fetch the base commit.
    default: ${{ github.token }}
  python:
    description: Python 3.11 or later. If Deedbox is installed in it, nothing is downloaded.
    default: python3
  sudo:
    description: true lets the action install bubblewrap and an AppArmor profile, and give the tool cache to the runner's user.
    default: ${{ runner.environment == 'github-hosted' }}

outputs:
  sarif:
    description: The SARIF file, which each step brings up to date.
  junit:
    description: The JUnit XML file, which each step brings up to date.

runs:
  using: node24
  pre: action/pre.cjs
  pre-if: runner.os == 'Linux'
  main: action/main.cjs
  post: action/post.cjs
