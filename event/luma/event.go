package luma

import (
	"encoding/json"
	"time"
)

// Event is an event on a calendar.
type Event struct {
	ID            string `json:"id"`
	Platform      string `json:"platform"`
	UserID        string `json:"user_id"`
	CalendarID    string `json:"calendar_id"`
	Name          string `json:"name"`
	URL           string `json:"url"`
	CoverURL      string `json:"cover_url"`
	Description   string `json:"description"`
	DescriptionMD string `json:"description_md"`

	Timezone         string    `json:"timezone"`
	StartAt          time.Time `json:"start_at,omitzero"`
	EndAt            time.Time `json:"end_at,omitzero"`
	CreatedAt        time.Time `json:"created_at,omitzero"`
	DurationInterval string    `json:"duration_interval"` // ISO 8601

	MeetingURL         string      `json:"meeting_url"`
	GeoAddress         *Address    `json:"geo_address_json"`
	Coordinate         *Coordinate `json:"coordinate"`
	LocationType       string      `json:"location_type"`       // offline, zoom, meet, …
	LocationVisibility string      `json:"location_visibility"` // public, guests-only
	Visibility         string      `json:"visibility"`          // public, members-only, private

	WaitlistStatus        string        `json:"waitlist_status"` // enabled, disabled
	RegistrationOpen      bool          `json:"registration_open"`
	RequireApproval       bool          `json:"require_approval"`
	SpotsRemaining        *Number       `json:"spots_remaining"` // nil: no cap
	DisplayPrice          *Price        `json:"display_price"`
	FeedbackEmail         FeedbackEmail `json:"feedback_email"`
	RegistrationQuestions []Question    `json:"registration_questions"`
	Tags                  []Tag         `json:"tags"`

	// Deprecated: Luma has replaced it with Coordinate.
	GeoLatitude string `json:"geo_latitude,omitzero"`
	// Deprecated: Luma has replaced it with Coordinate.
	GeoLongitude string `json:"geo_longitude,omitzero"`
}

// Address is where an event takes place.
type Address struct {
	Address           string `json:"address"`
	City              string `json:"city"`
	Region            string `json:"region"`
	Country           string `json:"country"`
	CityState         string `json:"city_state"`
	FullAddress       string `json:"full_address"`
	GoogleMapsPlaceID string `json:"google_maps_place_id"`
	AppleMapsPlaceID  string `json:"apple_maps_place_id"`
	Description       string `json:"description"`
}

// Coordinate is a point on the map, in degrees.
type Coordinate struct {
	Latitude  float64 `json:"latitude"`
	Longitude float64 `json:"longitude"`
}

// Price is the price that an event's page shows.
type Price struct {
	Amount     Number `json:"amount"` // in minor units, such as cents
	Currency   string `json:"currency"`
	IsFlexible bool   `json:"is_flexible"`
}

// FeedbackEmail is the setting for the mail that follows an event.
type FeedbackEmail struct {
	Enabled bool            `json:"enabled"`
	Delay   json.RawMessage `json:"delay,omitzero"` // its JSON type is unconfirmed
}

// Question is one that guests are asked when they register.
type Question struct {
	ID           string   `json:"id"`
	Label        string   `json:"label"`
	Required     bool     `json:"required"`
	QuestionType string   `json:"question_type"`
	Options      []string `json:"options"`
}

// Tag is a label on an event or a person.
type Tag struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}
