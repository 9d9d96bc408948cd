name: acp-recovery
description: Check that an Agent Client Protocol agent or client gets the conversation back after a fault
branding:
  icon: refresh-cw
  color: green

inputs:
  command:
    description: The command that starts the agent, such as `./my-agent --acp`. It is split into words, and no shell reads it.
    required: false
  agent:
    description: A bundled profile, or the path of one.
    required: false
  baseline:
    description: The file of known findings.
    required: false
  subcommand:
    description: One of run, explore, client and report.
    default: run
  options:
    description: More options, such as `--level crash --shard 1/3`. For report, the folders to read, or a glob of them.
    required: false
  out:
    description: The folder for the reports.
    default: reports/latest
  artifact:
    description: A name under which to upload that folder. With none, nothing is uploaded.
    required: false

outputs:
  verdict:
    description: passed, failed or inconclusive.
    value: ${{ steps.gate.outputs.verdict }}
  certified-level:
    description: none, restart, crash or damage.
    value: ${{ steps.gate.outputs.certified-level }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.15"
        update-environment: false

    - name: Install acp-recovery
      shell: bash
      env:
        ACP_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        source "$GITHUB_ACTION_PATH/action/python.sh"
        "$ACP_PYTHON" -m venv "$RUNNER_TEMP/acp-recovery"
        "$RUNNER_TEMP/acp-recovery/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"

    # Ubuntu refuses user namespaces by default. A hosted runner is thrown away, so there they are allowed for one step.
    - id: namespaces
      name: Allow user namespaces
      if: ${{ runner.environment == 'github-hosted' && runner.os == 'Linux' && inputs.subcommand != 'report' }}
      shell: bash
      run: |
        setting=kernel.apparmor_restrict_unprivileged_userns
        if [ "$(sysctl -n "$setting" 2>/dev/null)" = 1 ] && sudo -n sysctl -qw "$setting=0" 2>/dev/null; then
          echo allowed=true >>"$GITHUB_OUTPUT"
        fi

    - id: gate
      name: Run acp-recovery
      shell: bash
      env:
        ACP_PYTHON: ${{ steps.python.outputs.python-path }}
        ACP_COMMAND: ${{ inputs.command }}
        ACP_AGENT: ${{ inputs.agent }}
        ACP_BASELINE: ${{ inputs.baseline }}
        ACP_SUBCOMMAND: ${{ inputs.subcommand }}
        ACP_OPTIONS: ${{ inputs.options }}
        ACP_OUT: ${{ inputs.out }}
      run: |
        source "$GITHUB_ACTION_PATH/action/python.sh"
        exec "$RUNNER_TEMP/acp-recovery/bin/python" "$GITHUB_ACTION_PATH/action/gate.py"

    - name: Refuse user namespaces again
      if: ${{ always() && steps.namespaces.outputs.allowed == 'true' }}
      shell: bash
      run: sudo -n sysctl -qw kernel.apparmor_restrict_unprivileged_userns=1

    - if: ${{ !cancelled() && inputs.artifact != '' }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.out }}
        # Most agents keep their store in a folder whose name starts with a dot.
        include-hidden-files: ${{ contains(inputs.options, '--keep') }}
