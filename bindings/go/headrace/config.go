package headrace

// #include <headrace/config.h>
import "C"

import (
	"encoding/json"
	"slices"
	"unicode/utf8"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Config holds settings under DeepSpeed's dotted keys. Goroutines may share one that none changes.
type Config struct{ handle }

// Settings are values for [Config.Set], by key.
type Settings map[string]any

// NewConfig returns a config with the given settings, which may be nil. Unlike in a config from a
// file, gradient clipping starts off.
func NewConfig(settings Settings) (*Config, error) {
	config, err := makeConfig(func(_ *abi.Call, made **C.headrace_config) {
		check(C.headrace_config_new(made))
	})
	if err != nil {
		return nil, err
	}
	for _, key := range sortedKeys(settings) {
		if err := config.Set(key, settings[key]); err != nil {
			config.Close()
			return nil, err
		}
	}
	return config, nil
}

// LoadConfig reads a DeepSpeed config file. Keys that it omits take DeepSpeed's defaults.
func LoadConfig(path string) (*Config, error) {
	return makeConfig(func(_ *abi.Call, made **C.headrace_config) {
		check(C.headrace_config_load(text(path), made))
	})
}

// ParseConfig is [LoadConfig] for the text of a file.
func ParseConfig(contents string) (*Config, error) {
	return makeConfig(func(_ *abi.Call, made **C.headrace_config) {
		check(C.headrace_config_parse(text(contents), made))
	})
}

func makeConfig(fill func(*abi.Call, **C.headrace_config)) (*Config, error) {
	return obtain(func(call *abi.Call) *Config {
		var made *C.headrace_config
		fill(call, &made)
		config := new(Config)
		abi.Adopt(config, "config", unsafe.Pointer(made), func() { C.headrace_config_free(made) })
		return config
	})
}

func (c *Config) in(call *abi.Call) *C.headrace_config {
	return (*C.headrace_config)(abi.Use(call, c))
}

// Close frees the config. Whatever was made from it has its own copy.
func (c *Config) Close() error {
	abi.Close(c)
	return nil
}

// Set gives a key a number, a bool, a string or a slice of those. Nil removes a key or a section.
func (c *Config) Set(key string, value any) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_config_set(c.in(call), text(key), encode(key, value)))
	})
}

// SetText is [Config.Set] for a value written as in a file, such as one from a command line.
func (c *Config) SetText(key, value string) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_config_set(c.in(call), text(key), text(value)))
	})
}

// SetDefault is [Config.Set], but only where the key is absent or "auto".
func (c *Config) SetDefault(key string, value any) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_config_set_default(c.in(call), text(key), encode(key, value)))
	})
}

// Int returns a key's value, or its default. A boolean is 0 or 1.
func (c *Config) Int(key string) (int, error) {
	return obtain(func(call *abi.Call) int {
		var value C.int64_t
		check(C.headrace_config_get_integer(c.in(call), text(key), &value))
		return int(value)
	})
}

// Float returns a key's value, or its default.
func (c *Config) Float(key string) (float64, error) {
	return obtain(func(call *abi.Call) float64 {
		var value C.double
		check(C.headrace_config_get_real(c.in(call), text(key), &value))
		return float64(value)
	})
}

// Text returns any key's value, or its default, as text.
func (c *Config) Text(key string) (string, error) {
	return obtainText(func(call *abi.Call, value **C.char) {
		check(C.headrace_config_get_text(c.in(call), text(key), value))
	})
}

// Has reports whether the key was given a value other than "auto".
func (c *Config) Has(key string) bool {
	return askBool(func(call *abi.Call) C.int32_t { return C.headrace_config_has(c.in(call), text(key)) })
}

// JSON returns the keys that have been given, "auto" too, as one flat JSON object. Setting each of
// its members gives those values again.
func (c *Config) JSON() (string, error) {
	return obtain(func(call *abi.Call) string {
		config := c.in(call)
		var size C.int64_t
		check(C.headrace_config_to_json(config, nil, 0, &size))
		buffer := make([]C.char, size+1)
		check(C.headrace_config_to_json(config, &buffer[0], size+1, &size))
		return C.GoString(&buffer[0])
	})
}

// Resolve checks the keys against each other for a world of that many ranks, and returns a copy in
// which the stages, the replicas and the batch sizes are filled in. An engine does this by itself.
func (c *Config) Resolve(ranks int) (*Config, error) {
	return makeConfig(func(call *abi.Call, made **C.headrace_config) {
		check(C.headrace_config_resolve(c.in(call), narrow(ranks), made))
	})
}

// Notices returns lines to show the user once: keys that are ignored, and why.
func (c *Config) Notices() []string {
	return abi.Ask(nil, func(call *abi.Call) []string {
		config := c.in(call)
		return abi.List(int(C.headrace_config_notice_count(config)), func(index int) string {
			return C.GoString(C.headrace_config_notice(config, narrow(index)))
		})
	})
}

func encode(key string, value any) *C.char {
	// JSON would silently replace the stray bytes, and so name another file.
	if word, isString := value.(string); isString && !utf8.ValidString(word) {
		abi.Refuse("the value of %s, %q, is not UTF-8", key, word)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		abi.Refuse("the value of %s: %v", key, err)
	}
	return text(string(encoded))
}

// sortedKeys puts a section before its keys, and makes the first error the same in every run.
func sortedKeys(settings Settings) []string {
	keys := make([]string, 0, len(settings))
	for key := range settings {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}
