# Completion for zkside, which itself says what may come next.

function __zkside_complete
    set -l words (commandline --tokenize --current-process --cut-at-cursor)
    set -l current (commandline --current-token --cut-at-cursor)

    if set -l dashes (contains --index -- -- $words)
        set --erase words[1..$dashes]
        complete --do-complete (string join ' ' -- (string escape -- $words) "$current")
        return
    end

    set -l program (string replace --regex '^~' -- $HOME $words[1])
    set -l choices (timeout 2 $program --complete $words[2..] "$current" 2>/dev/null)
    switch "$choices"
        case :files
            __fish_complete_path "$current"
        case :folders
            __fish_complete_directories "$current"
        case '*'
            string join \n -- $choices
    end
end

complete --command zkside --no-files --arguments '(__zkside_complete)'
