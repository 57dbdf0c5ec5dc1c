# bash reads this before its first command: as BASH_ENV or, on a terminal, as PROMPT_COMMAND.
# The SDKs start /bin/bash by its path and take no wrapper, so the shell replaces itself with
# enter.py, which restricts the process and starts the same bash again.

# If this fails, as before bash 4.4, so does the probe.
mapfile -d '' sidewatch_argv 2> /dev/null < "/proc/$$/cmdline" || sidewatch_argv=(bash --norc false)

# Under `sidewatch wrap` every bash below the worker comes here, its own launch script too.
# The agent's is the one that has --norc, and no script or command after its options.
if [[ ${SIDEWATCH_CONFINE_EVERY_SHELL-} ||
    (${sidewatch_argv[*]} == *' --norc'* && ${sidewatch_argv[-1]} == -*) ]]; then
    eval "exec $SIDEWATCH_CONFINE"' -- "$BASH" "${sidewatch_argv[@]}"'
    exit 126 # A shell on a terminal outlives a failed exec.
fi

unset sidewatch_argv
if [[ $- == *i* ]]; then
    eval "${SIDEWATCH_CONFINE_SAVED_PROMPT_COMMAND-}"
elif [[ -f ${SIDEWATCH_CONFINE_SAVED_BASH_ENV-} ]]; then
    # shellcheck source=/dev/null
    . "$SIDEWATCH_CONFINE_SAVED_BASH_ENV"
fi
