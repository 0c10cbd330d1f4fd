package luma

import "time"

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
	DurationInterval string    `json:"duration_interval"` // an ISO 8601 duration

	MeetingURL         string      `json:"meeting_url"`
	GeoAddress         *Address    `json:"geo_address_json"`
	Coordinate         *Coordinate `json:"coordinate"`
	LocationType       string      `json:"location_type"`       // such as offline, zoom, meet, missing or unknown
	LocationVisibility string      `json:"location_visibility"` // public, guests-only
	Visibility         string      `json:"visibility"`          // public, members-only, private

	WaitlistStatus                string `json:"waitlist_status"` // enabled, disabled
	RegistrationOpen              bool   `json:"registration_open"`
	RequireApproval               bool   `json:"require_approval"`
	CanRegisterForMultipleTickets bool   `json:"can_register_for_multiple_tickets"`
	// MaxCapacity and SpotsRemaining are nil if the number of guests has no limit.
	MaxCapacity           *Number       `json:"max_capacity"`
	SpotsRemaining        *Number       `json:"spots_remaining"`
	DisplayPrice          *Price        `json:"display_price"`
	FeedbackEmail         FeedbackEmail `json:"feedback_email"`
	RegistrationQuestions []Question    `json:"registration_questions"`
	Tags                  []Tag         `json:"tags"`

	// Deprecated: Luma has replaced it with Coordinate.
	GeoLatitude Degrees `json:"geo_latitude,omitzero"`
	// Deprecated: Luma has replaced it with Coordinate.
	GeoLongitude Degrees `json:"geo_longitude,omitzero"`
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

// Price is the price that an event's page shows.
type Price struct {
	Amount     Number `json:"amount"` // in minor units, such as cents
	Currency   string `json:"currency"`
	IsFlexible bool   `json:"is_flexible"`
}

// FeedbackEmail is the setting for the mail that follows an event.
type FeedbackEmail struct {
	Enabled bool   `json:"enabled"`
	Delay   string `json:"delay,omitzero"` // an ISO 8601 duration
}

// Question is something that guests are asked when they register.
type Question struct {
	ID           string   `json:"id"`
	Label        string   `json:"label"`
	Required     bool     `json:"required"`
	QuestionType string   `json:"question_type"`
	Options      []string `json:"options"`
	// Multiple says that a guest can choose several options of a "select" question.
	Multiple bool `json:"multiple"`
	// Multiline says that the answer to a "text" question can have several lines.
	Multiline bool `json:"multiline"`
	// CollectJobTitle and JobTitleLabel belong to a "company" question.
	CollectJobTitle bool   `json:"collect_job_title"`
	JobTitleLabel   string `json:"job_title_label"`
	// Terms is set for a "terms" question.
	Terms *Terms `json:"terms"`
	// Source is set if the question comes from a calendar.
	Source *QuestionSource `json:"source"`
}

// Terms is a text that guests must accept.
type Terms struct {
	ContentType      string `json:"content_type"` // text, link
	ContentMD        string `json:"content_md"`
	URL              string `json:"url"`
	CollectSignature bool   `json:"collect_signature"`
	RequireReview    bool   `json:"require_review"`
}

// QuestionSource names the calendar's question that an event's question comes from.
type QuestionSource struct {
	Type          string `json:"type"`
	CalendarAPIID string `json:"calendar_api_id"`
	QuestionID    string `json:"question_id"`
}

// Tag is a label on an event or a person.
type Tag struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}
