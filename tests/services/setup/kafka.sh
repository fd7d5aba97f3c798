# shellcheck shell=bash disable=SC2154
# Kafka's broker. openssl makes its certificate.
{ command -v java && command -v mvn; } >/dev/null || debian default-jdk-headless maven
debian openssl

TINE_TEST_KAFKA=$cache/kafka-$(sha256sum tests/services/setup/kafka.pom.xml | head --bytes 12)
export TINE_TEST_KAFKA
if [[ ! -d $TINE_TEST_KAFKA ]]; then
    mvn --quiet --batch-mode --file tests/services/setup/kafka.pom.xml dependency:copy-dependencies \
        -DoutputDirectory="$TINE_TEST_KAFKA.part"
    mv "$TINE_TEST_KAFKA.part" "$TINE_TEST_KAFKA"
fi
