# Chromium, and Playwright to drive it.

command -v "${TINE_TEST_CHROMIUM:-chromium}" >/dev/null || debian chromium
command -v npm >/dev/null || debian npm
export TINE_TEST_CHROMIUM=${TINE_TEST_CHROMIUM:-$(command -v chromium)}

playwright=1.66.1
export TINE_TEST_PLAYWRIGHT=$cache/playwright-$playwright/node_modules/playwright-core
[[ -d $TINE_TEST_PLAYWRIGHT ]] ||
    npm install --prefix "$cache/playwright-$playwright" --silent --no-audit --no-fund "playwright-core@$playwright"
