package headrace

import (
	"sync"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// parameterLoans has a lender for each parameter, since binding one frees the memory that it had
// while the engine lives on.
type parameterLoans struct {
	mutex  sync.Mutex
	byName map[string]*handle
}

// open gives the lender of the parameter's present memory.
func (p *parameterLoans) open(name string, engine *Engine) *handle {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.byName == nil {
		p.byName = make(map[string]*handle)
	}
	if p.byName[name] == nil {
		p.byName[name] = new(handle)
		abi.Borrow(p.byName[name], "memory that BindParameter replaced", nil, engine)
	}
	return p.byName[name]
}

func (p *parameterLoans) end(name string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if loan := p.byName[name]; loan != nil {
		abi.Close(loan)
		delete(p.byName, name)
	}
}
