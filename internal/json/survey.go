package json

import (
	"encoding"
	stdjson "encoding/json"
	"reflect"
	"regexp"
	"strings"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
)

// A survey says what a type, at any depth, needs from a decoder.
type survey struct {
	hasKeys   bool // a map or an interface, whose keys come from the payload
	hasNumber bool
	irregular bool // a struct that the library takes only with legacyOptions
	ambiguous bool // a tag or a field that the library reads otherwise than encoding/json does
}

// options returns the cheapest options that are right, or nil if only encoding/json is.
func (s survey) options() jsonv2.Options {
	switch {
	case s.ambiguous:
		return nil
	case s.irregular:
		return legacyOptions
	case s.hasNumber:
		return numberOptions
	}
	return plainOptions
}

var surveys sync.Map // reflect.Type to survey

func surveyOf(t reflect.Type) survey {
	if s, ok := surveys.Load(t); ok {
		return s.(survey)
	}
	var s survey
	s.visit(t, map[reflect.Type]bool{})
	surveys.Store(t, s)
	return s
}

func (s *survey) visit(t reflect.Type, seen map[reflect.Type]bool) {
	if t == nil || seen[t] {
		return
	}
	seen[t] = true
	if t == reflect.TypeFor[stdjson.Number]() {
		s.hasNumber = true
	}
	if decodesItself(t) {
		// encoding/json does not look for the methods of a field whose type has no name.
		s.ambiguous = s.ambiguous || t.Name() == "" && t.Kind() == reflect.Struct
		s.hasKeys = s.hasKeys || t.Kind() == reflect.Map
		return
	}
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		s.ambiguous = true // only encoding/json lets null stand for these
	case reflect.Interface:
		s.hasKeys = true
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		s.hasKeys = s.hasKeys || t.Kind() == reflect.Map
		s.visit(t.Elem(), seen)
	case reflect.Struct:
		// The library itself knows best which definitions it refuses.
		s.irregular = s.irregular || jsonv2.Unmarshal([]byte("{}"), reflect.New(t).Interface(), plainOptions) != nil
		s.visitFields(t, seen, map[reflect.Type]bool{}, map[string]string{})
	}
}

// Both decoders read a tag alike if its name is of these characters, and it has none of the newer options.
var (
	commonTag = regexp.MustCompile(`^[\pL\p{Nd}!#$%&()*+\-./:;<=>?@\[\]^_{|}~ ]*(,( *[a-zA-Z_]*|[a-zA-Z_]+ *))*$`)
	newerTag  = regexp.MustCompile(`, *(embed|inline|unknown|case|format)\b|, +string|string +(,|$)`)
)

// visitFields covers embedded structs too, whose fields share names with t's own.
func (s *survey) visitFields(t reflect.Type, seen, embedded map[reflect.Type]bool, spellings map[string]string) {
	if embedded[t] {
		s.ambiguous = true // the two decoders differ on the fields of a struct that is embedded twice
		return
	}
	embedded[t] = true
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		if tag == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		s.ambiguous = s.ambiguous || !commonTag.MatchString(tag) || newerTag.MatchString(tag)

		name, _, _ := strings.Cut(tag, ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if strings.Contains(tag, ",string") {
			s.irregular = true
			s.ambiguous = s.ambiguous || inner.Kind() == reflect.String || decodesItself(inner)
		}
		if field.Anonymous && name == "" && inner.Kind() == reflect.Struct {
			s.visitFields(inner, seen, embedded, spellings)
			continue
		}
		if name == "" {
			name = field.Name
		}
		// Of two names that differ only in letter case, the decoders may pick different ones.
		folded := strings.ToLower(strings.ToUpper(name))
		if other, ok := spellings[folded]; ok && other != name {
			s.ambiguous = true
		}
		spellings[folded] = name
		s.visit(field.Type, seen)
	}
}

func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[stdjson.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}
