# shellcheck shell=bash
# The tests start their own brokers, with the script that Debian's wrapper runs once it has changed user.
export TINE_TEST_RABBITMQ=${TINE_TEST_RABBITMQ:-/usr/lib/rabbitmq/bin/rabbitmq-server}
[[ -x $TINE_TEST_RABBITMQ ]] || debian rabbitmq-server
