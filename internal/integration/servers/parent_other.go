//go:build !linux

package servers

import "syscall"

// DieWithParent needs Linux. Elsewhere, a test that is killed leaves its children running.
func DieWithParent(*syscall.SysProcAttr) {}
