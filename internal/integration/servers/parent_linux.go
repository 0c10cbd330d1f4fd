package servers

import "syscall"

// DieWithParent keeps a child from outliving a test that is killed or times out.
func DieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
