#!/bin/sh
# Makes sure of Chromium, for the tests of the server's page: installs it if it may, or says what is missing.
set -eu

command -v chromium >/dev/null || command -v chromium-browser >/dev/null && exit 0
[ "$(id -u)" = 0 ] && as_root=env || as_root="sudo --non-interactive"
echo "Installing chromium"
$as_root apt-get update -qq || true
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core && exit 0
echo "The tests of the page need Chromium. On Debian: apt-get install chromium" >&2
exit 1
