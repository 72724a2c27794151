#!/bin/sh
rm -rf "$(dirname "$0")/../fixtures/notes-realistic"
