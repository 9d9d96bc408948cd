# shellcheck shell=bash
# The action leaves the job's own Python as it is, so setup-python exports nothing. In a container its Python is not
# where it was built, and finds libpython only by this variable. It holds for the step that reads this file.
if [ "$RUNNER_OS" = Linux ]; then
    export LD_LIBRARY_PATH="${ACP_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
