# shellcheck shell=bash disable=SC2154
# Apicurio Registry, which serves the REST API of Confluent's schema registry.
{ command -v java && command -v mvn; } >/dev/null || debian default-jdk-headless maven

registry_version=2.3.1.Final
export TINE_TEST_REGISTRY=$cache/registry-$registry_version/apicurio-registry-app-$registry_version-runner.jar
if [[ ! -f $TINE_TEST_REGISTRY ]]; then
    mvn --quiet --batch-mode dependency:copy -DoutputDirectory="$cache/registry.part" \
        -Dartifact="io.apicurio:apicurio-registry-app:$registry_version:tar.gz:all"
    tar --extract --directory "$cache/registry.part" --file "$cache"/registry.part/*.tar.gz
    rm "$cache"/registry.part/*.tar.gz
    mv "$cache/registry.part" "$cache/registry-$registry_version"
fi
