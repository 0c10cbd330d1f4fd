package json

import (
	stdjson "encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var generatedTypes = flag.Int("types", 3000, "how many types to generate")

// The shapes that reflect cannot build.
type (
	Label  string
	hidden struct{ A, C int }
	Inner  struct {
		A string
		B int `json:"b"`
	}
	locked struct {
		sync.Mutex
		A int
	}
	labelled struct {
		Label
		*Inner
		hidden
	}
	private   struct{ a int } //nolint:unused // a struct with no exported field
	timed     struct{ time.Time }
	recursive struct {
		*Inner
		A *recursive `json:"a,omitempty"`
	}
)

var (
	leaves = []reflect.Type{
		reflect.TypeFor[int](), reflect.TypeFor[string](), reflect.TypeFor[bool](), reflect.TypeFor[float64](), reflect.TypeFor[uint8](),
		reflect.TypeFor[any](), reflect.TypeFor[stdjson.Number](), reflect.TypeFor[stdjson.RawMessage](), reflect.TypeFor[time.Time](),
		reflect.TypeFor[time.Duration](), reflect.TypeFor[Label](), reflect.TypeFor[locked](), reflect.TypeFor[labelled](),
		reflect.TypeFor[private](), reflect.TypeFor[timed](), reflect.TypeFor[recursive](), reflect.TypeFor[sync.Mutex](),
		reflect.TypeFor[func()](), reflect.TypeFor[chan int](), reflect.TypeFor[error](),
	}
	memberNames = []string{"a", "A", "b", "B", "c", "a_b", "aB", "-", "Label", "a b", "é", "1", "€"}
	tagOptions  = []string{
		"", "", "", "", "", "", "", ",", ",omitempty", ", omitempty", ",omitEmpty", ",omitzero", ",omitempty,omitempty", ",required",
		",string", ", string", ",string,omitempty", ",inline", ",embed", ",case:strict", ",format:unix", ";omitempty", " omitempty", `"`, "'",
	}
	scalars = []string{`1`, `"1"`, `"x"`, `true`, `"true"`, `null`, `1.5`, `"2027-01-01T00:00:00Z"`, `{}`, `[]`, `"aGk="`, `{"a":1}`, `{"a":"x","Label":"l"}`}
)

type generator struct{ *rand.Rand }

func pick[T any](g generator, from []T) T { return from[g.IntN(len(from))] }

func (g generator) anyType(depth int) reflect.Type {
	if depth == 0 {
		return pick(g, leaves)
	}
	switch inner := depth - 1; g.IntN(10) {
	case 0:
		return reflect.PointerTo(g.anyType(inner))
	case 1:
		return reflect.SliceOf(g.anyType(inner))
	case 2:
		return reflect.ArrayOf(2, g.anyType(inner))
	case 3:
		return reflect.MapOf(reflect.TypeFor[string](), g.anyType(inner))
	case 4, 5:
		return g.structType(inner)
	}
	return pick(g, leaves)
}

func (g generator) structType(depth int) reflect.Type {
	var fields []reflect.StructField
	for _, name := range []string{"A", "B", "AB", "Ab"}[:1+g.IntN(4)] {
		field := reflect.StructField{Name: name, Type: g.anyType(depth)}
		switch g.IntN(8) {
		case 0:
			field.Name, field.PkgPath = "x"+name, "generated"
		case 1:
			field.Anonymous, field.Type = true, pick(g, []reflect.Type{g.structType(max(depth-1, 0)), reflect.TypeFor[Label](), reflect.TypeFor[*Inner]()})
		}
		if g.IntN(2) == 0 {
			field.Tag = reflect.StructTag(fmt.Sprintf("json:%q", pick(g, append(memberNames, "", ""))+pick(g, tagOptions)))
		}
		fields = append(fields, field)
	}
	return reflect.StructOf(fields)
}

// value returns JSON that mostly has t's shape.
func (g generator) value(t reflect.Type, depth int) string {
	switch {
	case depth == 0 || g.IntN(8) == 0:
	case t.Kind() == reflect.Pointer:
		return g.value(t.Elem(), depth)
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		return "[" + g.value(t.Elem(), depth-1) + "]"
	case t.Kind() == reflect.Map:
		return `{"k":` + g.value(t.Elem(), depth-1) + "}"
	case t.Kind() == reflect.Struct && t.NumField() > 0:
		var members []string
		for range g.IntN(3) {
			field := pick(g, reflect.VisibleFields(t))
			tagged, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			name := pick(g, []string{tagged, tagged, field.Name, strings.ToLower(field.Name), pick(g, memberNames)})
			members = append(members, fmt.Sprintf("%q:%s", name, g.value(field.Type, depth-1)))
		}
		return "{" + strings.Join(members, ",") + "}"
	}
	return pick(g, scalars)
}

func TestGeneratedTypesFillAsWithEncodingJSON(t *testing.T) {
	g, filled, decoders := generator{rand.New(rand.NewPCG(1, 2))}, 0, map[survey]bool{}
	for range *generatedTypes {
		typ := g.structType(g.IntN(4))
		decoders[surveyOf(typ)] = true
		for range 10 {
			text, want := g.value(typ, 5), reflect.New(typ)
			wantErr := stdjson.Unmarshal([]byte(text), want.Interface())
			whole, member := reflect.New(typ).Interface(), reflect.New(typ).Interface()
			_, memberErr := UnmarshalMember([]byte(`{"data":`+text+`}`), "data", member)
			for got, err := range map[*any]error{&whole: Unmarshal([]byte(text), whole), &member: memberErr} {
				if (wantErr == nil) != (err == nil) || err == nil && !reflect.DeepEqual(want.Interface(), *got) {
					t.Fatalf("%s into %v:\nencoding/json gives %+v, %v\nwe give %+v, %v", text, typ, want.Elem(), wantErr, *got, err)
				}
			}
			if wantErr == nil && !want.Elem().IsZero() {
				filled++
			}
		}
	}
	require.Greater(t, filled, *generatedTypes/2)
	require.Subset(t, decoders, map[survey]bool{{}: true, {irregular: true}: true, {ambiguous: true}: true})
}

func TestOnlyTypesThatNeedASlowerDecoderGetOne(t *testing.T) {
	require.Equal(t, survey{}, surveyOf(reflect.TypeFor[struct {
		*Inner
		At    []time.Time `json:"at,omitempty"`
		Label Label       `json:"-"`
		note  string
	}]()))
	require.Equal(t, survey{irregular: true}, surveyOf(reflect.TypeFor[[]*locked]()))
}
