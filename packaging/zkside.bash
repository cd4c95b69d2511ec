# shellcheck shell=bash
# Completion for zkside, which itself says what may come next.

_zkside() {
    local cur words cword position word
    _init_completion -n := || return

    for ((position = 1; position < COMP_CWORD; position++)); do
        if [[ ${COMP_WORDS[position]} == -- ]]; then
            _command_offset $((position + 1))
            return
        fi
    done

    while IFS=$'\t' read -r word _; do
        if [[ $word == :files ]]; then
            _filedir
        elif [[ $word == :folders ]]; then
            _filedir -d
        # Names come from the registry, so one that would mean something to the shell is left out.
        elif [[ $word == "$cur"* && $word =~ ^[[:alnum:]_./:@-]+$ ]]; then
            COMPREPLY+=("$word")
        fi
    done < <(timeout 2 "${1/#\~/$HOME}" --complete "${words[@]:1:cword-1}" "$cur" 2>/dev/null)
    __ltrim_colon_completions "$cur"
}

complete -F _zkside zkside
