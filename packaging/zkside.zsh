#compdef zkside
# Completion for zkside, which itself says what may come next.

local dashes=${words[(i)--]} line
local -a choices

if ((dashes < CURRENT)); then
    shift $dashes words
    ((CURRENT -= dashes))
    _normal
    return
fi

local program=${${(Q)words[1]}/#\~/$HOME}
for line in ${(f)"$(timeout 2 $program --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"}; do
    case $line in
    :files) _files; return ;;
    :folders) _files -/; return ;;
    esac
    # _describe takes "word:meaning", in which a colon of the word is escaped.
    line=${${line//\\/\\\\}//:/\\:}
    choices+=(${${line%$'\t'}/$'\t'/:})
done
_describe zkside choices
