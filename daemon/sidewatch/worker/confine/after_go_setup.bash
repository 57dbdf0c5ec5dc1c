# The Go SDK empties BASH_ENV, so its shell never reads startup.bash at the start. But the line
# with which the SDK sets a shell up ends in `command printf '\0'`, and bash takes a function of
# that name from the environment. That function (in shell.py) runs startup.bash.
#
# The confined shell that follows has missed that line, so it reads this file as its BASH_ENV
# and sets itself up as the SDK expects:
BASH_ENV=

# The worker's two pipes are at 30 and 31, which the shell's children do not inherit. Only a copy
# of a descriptor that bash has put aside is like that, and here it puts 1 and 2 at 10 and 11.
exec 10>&- 11>&-
{ exec 30>&10 31>&11; } &> /dev/null

# The shell's own output goes nowhere, and a NUL tells the worker that the start is over.
exec &> /dev/null
printf '\0' >&31
