#!/bin/sh
# A Backint agent that restores from a folder. Its parameter file has store=FOLDER, and may have
# fault=hang, fault=error or fault=endless.
set -eu
while getopts f:u:p:i:o: flag; do
    case $flag in
    f) function=$OPTARG ;;
    u) user=$OPTARG ;;
    p) parameters=$OPTARG ;;
    i) input=$OPTARG ;;
    o) output=$OPTARG ;;
    *) exit 2 ;;
    esac
done
[ "$function" = restore ] || exit 2
store=$(sed -n 's/^store=//p' "$parameters")
fault=$(sed -n 's/^fault=//p' "$parameters")
[ "$fault" != hang ] || exec sleep 600

echo '#SOFTWAREID "backint 1.04" "simulator"' >"$output"
grep '^#EBID ' "$input" | while IFS='"' read -r _ id _ name _ pipe _; do
    file=$store/${name##*/}.$id
    if [ "$fault" = error ]; then
        echo "#ERROR \"$name\""
    elif [ "$fault" = endless ]; then
        cat /dev/zero >"$pipe"
    elif [ "$user" = HXE@HXE ] && [ -f "$file" ] && [ -p "$pipe" ]; then
        cat "$file" >"$pipe"
        echo "#RESTORED \"$id\" \"$name\""
    else
        echo "#NOTFOUND \"$name\""
    fi
done >>"$output"
