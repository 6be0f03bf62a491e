name: postern
description: Run a step, or every step of a job, with no way to the network but a list of hosts.

inputs:
  run:
    description: >-
      A bash script to run confined. Without it, the action puts postern-shell
      and postern-report on PATH for the rest of the job.
  working-directory:
    description: Where the script runs.
    default: .
  allow:
    description: Rules to allow, separated by lines, commas or spaces.
  deny:
    description: Rules to deny, whatever allows them.
  presets:
    description: Presets to allow, such as npm or go.
  allow-file:
    description: Files of rules to allow, one path a line.
  allow-socket:
    description: Unix sockets of the runner to leave reachable, one path a line.
  config:
    description: A postern config file.
  mode:
    description: Modes to try, in order.
  audit:
    description: Let through what no rule lists, and report it.
    default: "false"
  fail-on-deny:
    description: Fail a step that succeeded although something was denied.
    default: "false"
  sudo:
    description: Start postern through sudo, so that sudo works inside.
    default: "false"
  apparmor:
    description: Load an AppArmor profile if the runner restricts user namespaces.
    default: "true"
  binary:
    description: A postern binary to use, in place of one built from this action's source.

outputs:
  log:
    description: The path of the log.
    value: ${{ steps.setup.outputs.log }}
  outputs:
    description: What the script wrote to GITHUB_OUTPUT, as a JSON object.
    value: ${{ toJSON(steps.run.outputs) }}

# Inputs reach the scripts as variables only: an expression inside a script
# would be pasted into its source. Each step ends in exec, because the runner
# signals only the first process of a step that is cancelled.
runs:
  using: composite
  steps:
    - id: setup
      shell: bash
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_ALLOW: ${{ inputs.allow }}
        INPUT_DENY: ${{ inputs.deny }}
        INPUT_PRESETS: ${{ inputs.presets }}
        INPUT_ALLOW_FILE: ${{ inputs.allow-file }}
        INPUT_ALLOW_SOCKET: ${{ inputs.allow-socket }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_AUDIT: ${{ inputs.audit }}
        INPUT_FAIL_ON_DENY: ${{ inputs.fail-on-deny }}
        INPUT_SUDO: ${{ inputs.sudo }}
        INPUT_APPARMOR: ${{ inputs.apparmor }}
        INPUT_BINARY: ${{ inputs.binary }}
      run: exec bash "$GITHUB_ACTION_PATH/setup"

    - id: run
      if: steps.setup.outputs.step != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CONFINED_STEP: ${{ steps.setup.outputs.step }}
      run: exec env -u CONFINED_STEP "$CONFINED_STEP/bin/postern-shell" "$CONFINED_STEP/script"

    - id: report
      if: always() && steps.setup.outputs.step != ''
      shell: bash
      env:
        CONFINED_STEP: ${{ steps.setup.outputs.step }}
      run: exec "$CONFINED_STEP/bin/postern-report"
