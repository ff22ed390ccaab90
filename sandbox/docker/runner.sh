# The resident runner: any POSIX sh. Each line of stdin is one call of a function below.
# Stdout carries a command's output and then its mark. Stderr carries our own lines: ready, status N, end.
#
# This shell was started from a copy that cannot be read, so the kernel keeps commands out of its memory and its
# descriptors, although they run as the same user. Our names start with pepe_ to stay clear of the image's variables.

rm -f /.pepe/sh /.pepe/runner
pepe_cat=$(command -v cat) || { echo "the image has no cat" >&2; exit 1; }
pepe_setsid=$(command -v setsid)
pepe_state=ready
if /bin/sh -c ': <"/proc/$1/fd/0"' sh $$ 2>/dev/null; then pepe_state=exposed; fi
pepe_newline='
'
export LANG="${LANG:-C.UTF-8}"
exec 3>&2 2>/dev/null
# Without setsid a command shares our group, where `kill 0` would end us too.
trap : HUP INT TERM

pepe_ping() {
    echo "$pepe_state" >&3
}

# MARK FOLDER NAME=VALUE... -- PROGRAM ARGUMENT...
pepe_run() {
    pepe_mark=$1
    shift
    pepe_attend "$@" </dev/null | "$pepe_cat" 3>&-
    # The mark is a secret, and is written only when no other process of this user exists.
    kill -KILL -1
    while pepe_any pepe_is_other; do kill -KILL -1; done
    printf %s "$pepe_mark"
    echo end >&3
}

pepe_attend() {
    trap pepe_release_pipe EXIT
    trap : HUP INT TERM
    (pepe_become "$@" 2>&1 3>&-)
    echo "status $?" >&3
    # Time for the likes of `> >(tee log)` to write their last lines.
    if pepe_any pepe_is_leftover; then (sleep 0.1 >/dev/null 3>&-); fi
}

pepe_become() {
    cd "$1" || exit 126
    shift
    while [ "$1" != -- ]; do
        export "$1"
        shift
    done
    shift
    # The root is read-only, so this is where pip puts programs.
    export PATH="$PATH:$HOME/.local/bin"
    case $1 in
        -*) false ;;
        */*) [ -e "$1" ] ;;
        *) command -v "$1" >/dev/null ;;
    esac || { printf '%s: command not found\n' "$1"; exit 127; }
    exec ${pepe_setsid:+"$pepe_setsid"} "$@"
}

# Leftovers hold the pipe open. All are stopped first so that none can fork, and cat is spared to pass on the rest.
pepe_release_pipe() {
    kill -STOP -1
    pepe_any pepe_kill_leftover
    kill -CONT -1
}

pepe_any() {
    for pepe_process in /proc/[0-9]*; do
        if "$1" "${pepe_process#/proc/}"; then return 0; fi
    done
    return 1
}

# Init and the lifeline belong to another user, so they fail this test.
pepe_is_other() {
    [ "$1" != $$ ] && kill -0 "$1"
}

# In a trap a bare `return` gives the status from before the trap, so each one here has its number.
pepe_is_leftover() {
    pepe_is_other "$1" || return 1
    while read -r pepe_field pepe_value; do
        if [ "$pepe_field" = PPid: ]; then
            [ "$pepe_value" != $$ ]
            return $?
        fi
    done <"/proc/$1/status"
    return 1
}

pepe_kill_leftover() {
    pepe_is_leftover "$1" && kill -KILL "$1"
    return 1
}

while IFS= read -r pepe_request; do
    eval "$pepe_request"
done
