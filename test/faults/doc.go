// Package faults tests peerd's promises on real processes that are killed, cut
// off, deprived of power and given damaged disks and wrong clocks.
//
// The tests need Linux, root, the build tag "system", and the programs ip, nft,
// mkfs.ext4 and mount. Each peer runs in a network namespace that has no route
// to anything but the other peers. The namespaces have no names and the mounts
// are private to the test process, so nothing is left behind however it ends.
//
// A lab holds the machines, a workload publishes and reads on them and records
// what it saw, and package history judges the record.
package faults
