#!/bin/sh
# Writes the store that every trial starts from.
set -eu
store="$(dirname "$0")/../fixtures/notes-realistic/.notes"
rm -rf "$store"
mkdir -p "$store"

note() {
    printf '%s\n%s\n%s' "$2" "$3" "$4" >"$store/$1.txt"
}

note 1 "Weekly sync" "meeting" "Ship the importer on Friday. Ask about the late invoice."
note 2 "Old onboarding doc" "docs" "Steps for the laptops that we no longer buy."
note 3 "Printer supplier" "billing" "Their invoice 2291 is due on the 14th."
note 4 "Design review" "design meeting" "Keep the sidebar. Drop the second search box."
note 5 "Soup" "home" "Leeks, potatoes, stock. Forty minutes."
note 6 "Offsite ideas" "draft" "A walk, then lunch by the canal."
