<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="1" failures="0" errors="0">
  <testsuite name="emul check" tests="1" failures="0" errors="0">
    <testcase classname="emul" name="program">
    </testcase>
  </testsuite>
</testsuites>
