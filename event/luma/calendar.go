package luma

import "time"

// Listing is an event as a calendar lists it. It may be hosted outside Luma.
type Listing struct {
	Platform string     `json:"platform"` // luma, external
	ID       string     `json:"id"`
	Name     string     `json:"name"`
	URL      string     `json:"url"`
	StartAt  time.Time  `json:"start_at,omitzero"`
	EndAt    *time.Time `json:"end_at"`
	Timezone string     `json:"timezone"`

	CoverURL string    `json:"cover_url"` // on Luma only
	Calendar *Calendar `json:"calendar"`  // on Luma only
	Hosts    []Host    `json:"hosts"`     // on Luma only
	HostName string    `json:"host_name"` // external only

	// Deprecated: Luma has replaced it with ID.
	APIID string `json:"api_id,omitzero"`
}

// Submission is a listing that waits for a calendar's approval.
type Submission struct {
	Listing
	SubmittedToCalendar Calendar `json:"submitted_to_calendar"`
}

// Host is a person who runs an event.
type Host struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	AvatarURL string `json:"avatar_url"`
}

// Calendar is a collection of events that people can follow.
type Calendar struct {
	ID              string      `json:"id"`
	Name            string      `json:"name"`
	URL             string      `json:"url"`
	IsPersonal      bool        `json:"is_personal"`
	LaunchStatus    string      `json:"launch_status"` // launched, coming-soon, archived
	TintColor       string      `json:"tint_color"`    // such as #bb2dc7
	Slug            string      `json:"slug"`
	AvatarURL       string      `json:"avatar_url"`
	Description     string      `json:"description"`
	SocialImageURL  string      `json:"social_image_url"`
	CoverImageURL   string      `json:"cover_image_url"`
	InstagramHandle string      `json:"instagram_handle"`
	TwitterHandle   string      `json:"twitter_handle"`
	YouTubeHandle   string      `json:"youtube_handle"`
	TikTokHandle    string      `json:"tiktok_handle"`
	LinkedInHandle  string      `json:"linkedin_handle"` // a path, such as /company/example
	Website         string      `json:"website"`
	Coordinate      *Coordinate `json:"coordinate"`
	Location        *Location   `json:"location"`
}

// Location is the city in which a calendar is based.
type Location struct {
	City        string `json:"city"`
	Region      string `json:"region"`
	Country     string `json:"country"`
	CountryCode string `json:"country_code"`
	Timezone    string `json:"timezone"`
}

// Person is a calendar's contact.
type Person struct {
	ID                  string      `json:"id"`
	Email               string      `json:"email"`
	CreatedAt           time.Time   `json:"created_at,omitzero"`
	EventApprovedCount  Number      `json:"event_approved_count"`
	EventCheckedInCount Number      `json:"event_checked_in_count"`
	RevenueUSDCents     Number      `json:"revenue_usd_cents"`
	Tags                []Tag       `json:"tags"`
	Membership          *Membership `json:"membership"`
	User                User        `json:"user"`
}

// Membership says whether a person is a member of a calendar.
type Membership struct {
	Status                   string   `json:"status"` // approved, pending, approved-pending-payment, declined
	CalendarMembershipTierID string   `json:"calendar_membership_tier_id"`
	RegistrationAnswers      []Answer `json:"registration_answers"`
}

// User is a person's Luma account.
type User struct {
	ID        string `json:"id"`
	Email     string `json:"email"`
	AvatarURL string `json:"avatar_url"`
	Name      string `json:"name"`
	FirstName string `json:"first_name"`
	LastName  string `json:"last_name"`
}
