# Only "go test -v" names skipped tests. This drops from its output all that
# concerns passing tests, and puts each other test's messages under its name.

/^=== / { test = $3; next }

/^    [^ ]+\.go:[0-9]+: / || (continued && /^        / && !/^ *--- (PASS|FAIL|SKIP): /) {
	said[test] = said[test] $0 "\n"
	continued = 1
	next
}
{ continued = 0 }

/^ *--- PASS: / { delete said[$3]; next }
/^ *--- (FAIL|SKIP): / { printf "%s\n%s", $0, said[$3]; delete said[$3]; next }
/^PASS$/ || /^\? / { next }

# After a panic or a time-out, some tests have no result.
/^FAIL/ {
	for (name in said) printf "--- unfinished: %s\n%s", name, said[name]
	split("", said)
}
{ print; fflush() }
