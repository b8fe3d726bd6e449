<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="2" failures="0" errors="0">
  <testsuite name="emul check" tests="2" failures="0" errors="0">
    <testcase classname="emul" name="program">
    </testcase>
    <testcase classname="emul" name="suite/small">
    </testcase>
  </testsuite>
</testsuites>
