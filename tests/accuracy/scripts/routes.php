<?php
$hits = [];
for ($i = 0; $i < 200000; $i++) {
    $parts = explode('/', sprintf('/user/%d/page/%x', $i * 7919 % 5003, $i % 97));
    $key = strtoupper($parts[4]) . $parts[2] % 50;
    $hits[$key] = ($hits[$key] ?? 0) + strlen(implode('-', $parts));
}
arsort($hits);
echo crc32(json_encode($hits)), "\n";
