#!/usr/bin/env bash
# Installs Go, for the test that mines a Go module. It needs Debian or Ubuntu and root.

command -v go >/dev/null || { apt-get update -qq && apt-get install -qq -y --no-install-recommends golang-go; }
