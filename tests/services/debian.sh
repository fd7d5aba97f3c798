# shellcheck shell=bash

# Installs the Debian packages that are missing.
debian() {
    local package missing=()
    for package; do
        dpkg-query --show --showformat '${Status}' "$package" 2>/dev/null | grep --quiet 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" apt-get install --quiet --yes --no-install-recommends "${missing[@]}"
}
